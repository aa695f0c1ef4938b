name: vbdeblur
display_name: vbdeblur
categories: ["Image Processing"]
contributions:
  commands:
    - id: vbdeblur.deblur
      title: Deblur a layer
      python_name: vbdeblur.widget.dock:DeblurWidget
  widgets:
    - command: vbdeblur.deblur
      display_name: Deblur
